"""What a card's metadata may say: a licence and a language that the Hub accepts, and a published base model."""

import re
from pathlib import Path

import yaml
from huggingface_hub import metadata_load

from hf_pretrain.messages import UserError, suggest
from hf_pretrain.storage import read_json
from hf_pretrain.training.checkpoint import Checkpoint, locate

# The Hub refuses a card with any other: https://huggingface.co/docs/hub/repositories-licenses
_LICENSES = (
    "afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m bigscience-bloom-rail-1.0 "
    "bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0 c-uda cc cc-by-2.0 cc-by-2.5 "
    "cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0 cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 "
    "cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc0-1.0 cdla-permissive-1.0 "
    "cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 "
    "etalab-2.0 eupl-1.1 eupl-1.2 fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community "
    "h-research intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4 "
    "lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openrail openrail++ osl-3.0 other pddl "
    "postgresql unknown unlicense wtfpl zlib"
).split()
_LANGUAGE = re.compile("[a-z]{2,3}|code|multilingual")
_HUB_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*", re.ASCII)
_IN_THE_CACHE = re.compile(r"/models--([^/]+)/snapshots/\w+$")


def require_valid_metadata(license: str | None, language: str | None) -> None:
    """Refuse a value of `training.license` or `training.language` for which the Hub would refuse the card."""
    if license is not None and license not in _LICENSES:
        raise UserError(
            f"training.license must be the Hub's name for a licence, or `other`, not {license}. "
            f"{suggest(license.lower(), _LICENSES)}"
        )
    if language is not None and not _LANGUAGE.fullmatch(language):
        raise UserError(
            "training.language must be an ISO 639 code of two or three small letters with no region, such as en or "
            f"zh, or `multilingual`, not {language}."
        )


def published_ancestor(checkpoint: Checkpoint | None) -> str | None:
    """Return the Hub id of `checkpoint`, or of the nearest model that it descends from. None if none is published.

    Each card names that model as its `base_model`, so the id is handed down through any number of local folders.
    """
    if checkpoint is None:
        return None
    folder = Path(checkpoint)
    if not folder.is_dir():
        return str(locate(checkpoint)[0])
    if cached := _IN_THE_CACHE.search(folder.resolve().as_posix()):
        return cached[1].replace("--", "/")
    results = read_json(folder / "results.json") or {}
    recorded = [name for role in ("base_model", "teacher") if "/" in str(name := results.get(role))]  # not a folder
    ids = (str(name).partition("@")[0] for name in [_base_model_on_card(folder), *recorded] if name)
    return next((name for name in ids if _HUB_ID.fullmatch(name) and not Path(name).exists()), None)


def _base_model_on_card(folder: Path) -> str | None:
    try:
        named = (metadata_load(folder / "README.md") or {}).get("base_model")
    except (OSError, ValueError, yaml.YAMLError):  # there is no card, or its owner has made it something else
        return None
    return named[0] if named and isinstance(named, list) else named
