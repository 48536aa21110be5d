"""A small case of every kind of task, one that cannot be solved without reading the input."""

import random

from datasets import Dataset

ANIMALS, TRADES = ["cats", "dogs", "bees", "owls"], ["cooks", "judges", "pilots", "poets"]
FILLERS = ["the", "make", "chase", "soup", "grass", "iron"]
TOWNS = ["서울", "부산", "청주", "가평군", "LG"]
ENDINGS, OTHERS = ["은", "에서", "까지", ""], ["비가", "온다", "오늘", "춥다.", "멀다"]


def among_fillers(rng, *words):
    mixed = [*words, *rng.choices(FILLERS, k=2)]
    rng.shuffle(mixed)
    return mixed


def classification(rng):
    word = rng.choice(ANIMALS + TRADES)
    return {"text": " ".join(among_fillers(rng, word)), "label": "animal" if word in ANIMALS else "trade"}


def several(rng):
    labels = rng.sample(ANIMALS[:3], rng.randrange(3))
    return {"text": " ".join(among_fillers(rng, *labels)), "labels": labels}


def regression(rng):
    rank = rng.randrange(4)
    return {"text": " ".join(among_fillers(rng, ANIMALS[rank])), "score": 1000.0 + 500 * rank}


def nli(rng):
    """The label needs both texts, and which is which."""
    first, second = rng.choice(["cats", "cooks"]), rng.choice(["dogs", "poets"])
    label = "neutral" if first == "cooks" else "entailment" if second == "dogs" else "contradiction"
    return {"premise": f"the {first}", "hypothesis": f"{second} {rng.choice(FILLERS)}", "label": label}


def tagging(rng):
    words = among_fillers(rng, rng.choice(ANIMALS), rng.choice(TRADES))
    tags = ["B-ANIMAL" if word in ANIMALS else "B-TRADE" if word in TRADES else "O" for word in words]
    return {"tokens": words, "tags": tags}


def korean(rng):
    before, town = " ".join([*rng.sample(OTHERS, rng.randrange(3)), ""]), rng.choice(TOWNS)
    text = f"{before}{town}{rng.choice(ENDINGS)} {rng.choice(OTHERS)}"
    return {"text": text, "label": [[len(before), len(before) + len(town), "LOC"]]}


def qa(rng):
    """The two questions have different neighbours on each side in the corpus, so every model tells them apart."""
    animal, trade = rng.choice(ANIMALS), rng.choice(TRADES)
    question, answer = rng.choice([("honey", animal), ("write", trade)])
    return {"question": question, "context": " ".join(among_fillers(rng, animal, trade)), "answer": answer}


def rows(make, count, seed):
    rng = random.Random(seed)
    return Dataset.from_list([make(rng) for _ in range(count)])
