"""A checkpoint to the Hub, in one commit."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, constants, get_token
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import httpx, validate_repo_id

from hf_pretrain import models
from hf_pretrain.hub.contents import saved_as
from hf_pretrain.messages import UserError
from hf_pretrain.training.card import with_checkpoint, write_unscored_card
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_config, load_model, load_tokenizer, locate

# All that is sent. Pickles, optimiser state, logs and a user's own files are not on the list.
_PUBLIC = [
    *("model*.safetensors", "model.safetensors.index.json", "config.json", "generation_config.json"),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.txt", "vocab.json", "merges.txt"),
    *("recipe.yaml", "results.json", "README.md", "modules.json", "sentence_bert_config.json"),
]
_POOLING = "1_Pooling/config.json"  # a sentence encoder's, and the only file that is sent from a subfolder


def push(model: Checkpoint, repo_id: str, *, private: bool = False) -> str:
    """Send the weights, tokenizer, code, recipe, results and card of `model` to `repo_id`, and return its address."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise UserError(
            f"{repo_id} cannot name a repository. Write it as user/name, in letters, digits and -_."
        ) from None
    if get_token() is None:
        raise UserError("Pushing needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
    api = HfApi()
    with _short_errors(repo_id):
        files, card = _files_and_card(as_checkpoint(model), repo_id.rpartition("/")[2], api)
        repository = api.create_repo(repo_id, private=private or None, exist_ok=True)
        if private and not api.model_info(repository.repo_id).private:
            raise UserError(
                f"{repo_id} exists and is public, so nothing was sent. Make it private, or use another name."
            )
        files["README.md"] = with_checkpoint(card, repository.repo_id).encode()
        # An earlier push's weights or results would otherwise be taken for this model's.
        stale = [name for name in api.list_repo_files(repository.repo_id) if _is_public(name) and name not in files]
        changes: list[CommitOperation] = [CommitOperationDelete(name) for name in stale]
        changes += [CommitOperationAdd(name, content) for name, content in files.items()]
        api.create_commit(repository.repo_id, changes, commit_message="Upload with hf-pretrain")
    return str(repository)


def _is_public(name: str) -> bool:
    is_our_code = fnmatch(name, "[!_]*.py") and (Path(models.__file__).parent / name).is_file()
    is_listed = is_our_code or any(fnmatch(name, pattern) for pattern in _PUBLIC)
    return name == _POOLING or ("/" not in name and is_listed)


def _files_and_card(checkpoint: Checkpoint, name: str, api: HfApi) -> tuple[dict[str, Path | bytes], str]:
    """Loading comes first, so that nothing is published that would not load."""
    config, tokenizer = load_config(checkpoint), load_tokenizer(checkpoint)
    model = load_model(saved_as(config) if config.architectures else "AutoModel", checkpoint, config)
    folder = Path(checkpoint)
    if not folder.is_dir():
        repository, revision = locate(checkpoint)
        patterns = [*_PUBLIC, _POOLING, "*.py"]
        folder = Path(str(api.snapshot_download(str(repository), revision=revision, allow_patterns=patterns)))
    names = sorted([*(path.name for path in folder.iterdir()), _POOLING])
    files: dict[str, Path | bytes] = {
        name: folder / name for name in names if _is_public(name) and (folder / name).is_file()
    }
    if not any(name.endswith(".safetensors") for name in files):
        raise UserError(f"{checkpoint} has its weights in a pickle. Save it again with `save_pretrained` first.")
    if "README.md" in files:
        return files, (folder / "README.md").read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / name
        folder.mkdir()
        write_unscored_card(folder, model, tokenizer, "saved with no record of its training.")
        return files, (folder / "README.md").read_text("utf-8")


@contextmanager
def _short_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error  # a failed upload
        reason = " ".join(str(getattr(cause, "server_message", None) or cause).split()).rstrip(".")
        status = cause.response.status_code if isinstance(cause, HfHubHTTPError) else None
        if status == 401:
            raise UserError("The Hub did not accept the token. Run `hf auth login`, or mend HF_TOKEN.") from None
        if status == 403:
            raise UserError(f"The Hub refused to write to {repo_id}: {reason}. Check the token's rights.") from None
        raise UserError(f"Could not push to {constants.ENDPOINT}: {reason}. It is safe to run this again.") from None
