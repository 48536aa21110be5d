from hf_pretrain.cli.main import run

run()
