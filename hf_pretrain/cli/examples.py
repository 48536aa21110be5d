"""The example that ends each command's `--help`."""

import argparse
from typing import Any

EXAMPLES = {
    "demo": "demo --data reviews.csv --output runs/my-demo",
    "recipes": "recipes bert",
    "tokenizer": "tokenizer --data corpus/*.txt --output runs/tokenizer --set tokenizer.vocab_size=4000",
    "pretrain": "pretrain bert --data corpus/*.txt --output runs/bert --set training.max_minutes=10",
    "finetune": "finetune classification --model word2vec --train reviews.csv --corpus texts.txt --output runs/reviews",
    "distill": "distill classification --teacher sentence-transformers/all-MiniLM-L6-v2 --model word2vec \\\n"
    "      --train reviews.csv --corpus new-reviews.txt --output runs/student",
    "review": "review --model runs/reviews --corpus new-reviews.txt --output to-label.xlsx --rows 50",
    "evaluate": "evaluate --model runs/reviews --data more-reviews.csv",
    "predict": "predict --model runs/reviews --data new-reviews.txt --output labelled.csv",
    "import": "import google-bert/bert-base-uncased --output runs/bert-base",
    "export": "export --model runs/word2vec --format word2vec --output vectors.txt",
    "push": "push --model runs/reviews your-name/reviews --public",
    "compare": "compare classification --train reviews.csv --output runs/which",
    "explore": "explore neighbors --model runs/word2vec river",
    "neighbors": "explore neighbors --model runs/word2vec river --plot river.png",
    "analogy": "explore analogy --model runs/word2vec man king woman",
    "senses": "explore senses --model runs/word2vec --model runs/bert bank",
    "attention": 'explore attention --model runs/bert "a river bank" --plot attention.png',
    "fill": 'explore fill --model runs/bert "They sat by the [MASK]."',
    "generate": 'explore generate --model runs/gpt "The river"',
}


def with_example(command: str) -> dict[str, Any]:
    """Return the arguments of `add_parser` that end a command's help with its example."""
    epilog = f"example:\n  hf-pretrain {EXAMPLES[command]}"
    return {"epilog": epilog, "formatter_class": argparse.RawDescriptionHelpFormatter}
