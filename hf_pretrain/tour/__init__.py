"""The demo, and the text that it runs on."""
