"""A tiny ELMo in AllenNLP's files, with random weights, and its token layer and LSTMs written out in NumPy."""

import json

import h5py
import numpy as np
from scipy.special import expit as sigmoid

FILTERS, CHARACTERS, CELLS, WIDTH, CLIP = [[1, 3], [2, 5]], 12, 10, 6, 0.7
FEATURES = sum(count for _, count in FILTERS)
OPTIONS = {
    "lstm": {"use_skip_connections": True, "projection_dim": WIDTH, "dim": CELLS, "n_layers": 2}
    | {"cell_clip": CLIP, "proj_clip": CLIP},
    "char_cnn": {"activation": "relu", "filters": FILTERS, "n_highway": 2, "embedding": {"dim": 4}}
    | {"n_characters": 262, "max_characters_per_token": CHARACTERS},
}


def lstm_name(direction, layer):
    return f"RNN_{direction}/RNN/MultiRNNCell/Cell{layer}/LSTMCell"


def write(folder):
    """Returns the file of weights, and what it holds."""
    shapes = {"char_embed": (261, 4), "CNN_proj/W_proj": (FEATURES, WIDTH), "CNN_proj/b_proj": (WIDTH,)}
    for i, (width, count) in enumerate(FILTERS):
        shapes |= {f"CNN/W_cnn_{i}": (1, width, 4, count), f"CNN/b_cnn_{i}": (count,)}
    for layer in range(2):
        for part in ("carry", "transform"):
            shapes[f"CNN_high_{layer}/W_{part}"] = FEATURES, FEATURES
            shapes[f"CNN_high_{layer}/b_{part}"] = (FEATURES,)
        for cell in (lstm_name(0, layer), lstm_name(1, layer)):
            shapes |= {
                f"{cell}/W_0": (2 * WIDTH, 4 * CELLS),
                f"{cell}/B": (4 * CELLS,),
                f"{cell}/W_P_0": (CELLS, WIDTH),
            }
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    (folder / "small_options.json").write_text(json.dumps(OPTIONS))
    with h5py.File(folder / "small_weights.hdf5", "w") as file:
        file.update(weights)
    return folder / "small_weights.hdf5", weights


def token_vector(weights, body):
    characters = weights["char_embed"][[258, *body, 259, *[260] * (CHARACTERS - 2 - len(body))]]
    features = []
    for i, (width, _) in enumerate(FILTERS):
        windows = np.lib.stride_tricks.sliding_window_view(characters, width, axis=0)
        responses = np.einsum("pcw,wcf->pf", windows, weights[f"CNN/W_cnn_{i}"][0]) + weights[f"CNN/b_cnn_{i}"]
        features.append(responses.max(0).clip(min=0))
    x = np.concatenate(features)
    for name in ("CNN_high_0", "CNN_high_1"):
        gate = sigmoid(x @ weights[f"{name}/W_carry"] + weights[f"{name}/b_carry"])
        x = gate * (x @ weights[f"{name}/W_transform"] + weights[f"{name}/b_transform"]).clip(min=0) + (1 - gate) * x
    return x @ weights["CNN_proj/W_proj"] + weights["CNN_proj/b_proj"]


def read(weights, name, inputs):
    state, cell, outputs = np.zeros(WIDTH), np.zeros(CELLS), []
    for vector in inputs:
        gates = np.concatenate([vector, state]) @ weights[f"{name}/W_0"] + weights[f"{name}/B"]
        enter, candidate, forget, emit = np.split(gates, 4)
        cell = (sigmoid(forget + 1) * cell + sigmoid(enter) * np.tanh(candidate)).clip(-CLIP, CLIP)
        state = ((sigmoid(emit) * np.tanh(cell)) @ weights[f"{name}/W_P_0"]).clip(-CLIP, CLIP)
        outputs.append(state)
    return np.array(outputs)


def top_layer(weights, sentence):
    """[words and the two ends, 2 WIDTH]."""
    tokens = np.array([token_vector(weights, body) for body in [[256], *map(str.encode, sentence.split()), [257]]])
    halves = []
    for direction, step in enumerate((1, -1)):
        first = read(weights, lstm_name(direction, 0), tokens[::step])
        halves.append((first + read(weights, lstm_name(direction, 1), first))[::step])
    return np.concatenate(halves, axis=1)
