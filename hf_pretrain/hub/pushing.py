"""A checkpoint to the Hub, in one commit."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

import yaml
from huggingface_hub import (
    CommitOperation,
    CommitOperationAdd,
    CommitOperationDelete,
    HfApi,
    ModelCard,
    constants,
    get_session,
    get_token,
)
from huggingface_hub.errors import HfHubHTTPError, HFValidationError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx, validate_repo_id

from hf_pretrain.hub.contents import saved_as
from hf_pretrain.hub.privacy import traces_of_data, without_local_paths
from hf_pretrain.hub.repository import SENT, files_to_send, stale_files
from hf_pretrain.hub.write_model2vec import MODEL_TYPE
from hf_pretrain.inference.exported import export_at
from hf_pretrain.messages import UserError, log
from hf_pretrain.runtime import manifest
from hf_pretrain.storage import read_json
from hf_pretrain.training.card import with_checkpoint, write_unscored_card
from hf_pretrain.training.card_metadata import published_ancestor
from hf_pretrain.training.checkpoint import Checkpoint, as_checkpoint, load_config, load_model, load_tokenizer, locate

_EDITABLE = ("README.md", "requirements.txt", "config.json", "tokenizer_config.json")  # of an ONNX export


class _Contents(NamedTuple):
    paths: dict[str, Path]  # by their names in the repository
    labels: list[str]
    traces: list[str]  # of the training data


def push(model: Checkpoint, repo_id: str, *, private: bool | None = None) -> str:
    """Send a checkpoint's weights, tokenizer, code, recipe, results and card to the Hub, and return its address.

    Args:
        model: The checkpoint, as a folder or a Hub id; or the folder of an ONNX or model2vec export.
        repo_id: The repository, as `owner/name`. It is made if it does not exist.
        private: A new repository is private unless this is False. One that exists keeps its visibility, and if it
            is public, True refuses to write to it.
    """
    try:
        validate_repo_id(repo_id)
    except HFValidationError:
        raise UserError(
            f"{repo_id} cannot name a repository. Write it as user/name, in letters, digits and -_."
        ) from None
    if get_token() is None:
        raise UserError("Pushing needs a token that may write. Run `hf auth login`, or set HF_TOKEN.")
    api, checkpoint = HfApi(), as_checkpoint(model)
    with tempfile.TemporaryDirectory() as temporary, _short_errors(repo_id):
        (scratch := Path(temporary, repo_id.rpartition("/")[2])).mkdir()
        paths, labels, traces = _of_export(checkpoint) or _of_checkpoint(checkpoint, api, scratch)
        files, card = without_local_paths(paths, labels)
        try:
            ModelCard(card).validate()
        except (ValueError, yaml.YAMLError) as error:
            refusal = f"The Hub refuses the card, so nothing was sent: {_one_line(error)}."
            raise UserError(f"{refusal} Mend {paths['README.md']}.") from None

        address = api.create_repo(repo_id, private=private is not False, exist_ok=True)
        repo_id = address.repo_id  # with its owner
        is_private = api.model_info(repo_id).private
        if private and not is_private:
            raise UserError(
                f"{repo_id} exists and is public, so nothing was sent. Make it private, or use another name."
            )
        if is_private and private is False:  # its history would be published too
            log.warning(f"{repo_id} exists and is private, and stays so. Its settings on the Hub can make it public.")
        readers = "private. Those whom you let in" if is_private else "public. Anyone"
        stale = stale_files(api.list_repo_files(repo_id), files)
        if manifest.FILE in files and any(name.endswith(".safetensors") for name in stale):
            raise UserError(f"{repo_id} holds a checkpoint, which an export would replace. Push it to another name.")
        shown = "".join(f"\n- {trace}" for trace in traces)
        log.info(f"{repo_id} is {readers} can read this of the model's data:{shown}")

        files["README.md"] = with_checkpoint(card, repo_id).encode()
        changes: list[CommitOperation] = [CommitOperationDelete(name) for name in stale]
        changes += [CommitOperationAdd(name, content) for name, content in files.items()]
        try:
            api.create_commit(repo_id, changes, commit_message="Upload with hf-pretrain")
        except (OSError, RuntimeError) as error:
            if "xet-write-token" in str(error):  # Xet's client drops the Hub's reason for a refusal, so ask again
                url = f"{api.endpoint}/api/models/{repo_id}/xet-write-token/main"
                hf_raise_for_status(get_session().get(url, headers=build_hf_headers()))
            raise
    if stale:
        log.info(f"Removed an earlier model's {', '.join(stale)}. The repository's history keeps them.")
    return str(address)


def _of_checkpoint(checkpoint: Checkpoint, api: HfApi, scratch: Path) -> _Contents:
    # Loading comes first, so that nothing is published that would not load.
    config, tokenizer = load_config(checkpoint), load_tokenizer(checkpoint)
    network = load_model(saved_as(config) if config.architectures else "AutoModel", checkpoint, config)
    if not (folder := Path(checkpoint)).is_dir():
        source, revision = locate(checkpoint)
        patterns = [*SENT, *(f"*/{name}" for name in SENT), "*.py"]
        folder = Path(str(api.snapshot_download(str(source), revision=revision, allow_patterns=patterns)))
    paths = files_to_send(folder, network, tokenizer, scratch)
    if "README.md" not in paths:
        origin, base = "saved with no record of its training.", published_ancestor(checkpoint)
        write_unscored_card(scratch, network, tokenizer, origin, base, embeds="modules.json" in paths)
        paths["README.md"] = scratch / "README.md"
    return _Contents(paths, list(map(str, (config.id2label or {}).values())), traces_of_data(network, tokenizer))


def _of_export(given: Checkpoint) -> _Contents | None:
    """Return what `export` wrote in a folder, or None if the folder is no export."""
    if folder := export_at(given):
        stored = manifest.Manifest.read(folder)
        names, labels, traces = [*stored.checksums, manifest.FILE], stored.classes, stored.traces
        for name in stored.checksums:
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise manifest.damaged(folder / manifest.FILE)
            if name not in _EDITABLE:
                stored.checked(folder, name)
    elif (read_json((folder := Path(given)) / "config.json") or {}).get("model_type") == MODEL_TYPE:
        names = ["README.md", "config.json", "model.safetensors", "modules.json", "tokenizer.json"]
        labels, traces = [], ["its vocabulary, with any names and numbers that were common enough in the text"]
    else:
        return None
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise UserError(f"{folder / missing[0]} is missing. Export the model anew.")
    return _Contents({name: folder / name for name in names}, labels, traces)


@contextmanager
def _short_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (httpx.HTTPError, OSError, RuntimeError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error  # a failed upload
        raise UserError(_explanation(cause, repo_id)) from None


def _explanation(error: BaseException, repo_id: str) -> str:
    """Say why a push failed, and what would help. Only a passing fault is worth another try."""
    reason, status = _one_line(getattr(error, "server_message", None) or error), 0
    if isinstance(error, HfHubHTTPError):
        status = error.response.status_code
    elif in_words := re.search(r"HTTP status \w+ error \((\d{3})", reason):  # as Xet's client reports it
        status = int(in_words[1])
    if status == HTTPStatus.UNAUTHORIZED:
        return "The Hub did not accept the token. Run `hf auth login`, or mend HF_TOKEN."
    if status >= HTTPStatus.INTERNAL_SERVER_ERROR or isinstance(error, json.JSONDecodeError):
        answer = f"error {status}" if status else "an error page"
        return f"{constants.ENDPOINT}, or a proxy before it, is failing: it answered with {answer}. Try again later."
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        return f"The Hub has had too many requests from you: {reason}. Try again later."
    if status and re.search("storage (limit|quota|pattern|space)", reason, re.IGNORECASE):
        return f"The Hub has no room for {repo_id}: {reason}. Free some of the account's storage, or raise its limit."
    if status == HTTPStatus.FORBIDDEN:
        return f"The Hub refused to write to {repo_id}: {reason}. Check the token's rights."
    if status or isinstance(error, ValueError):
        return f"The Hub refused the push to {repo_id}: {reason}."
    return f"Could not push to {constants.ENDPOINT}: {reason}. It is safe to run this again."


def _one_line(message: object) -> str:
    return " ".join(str(message).split()).rstrip(".")
