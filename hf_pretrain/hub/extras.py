"""The libraries that only some conversions need."""

from importlib.util import find_spec

from hf_pretrain.messages import UserError


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(f"This needs {' and '.join(missing)}. Run: pip install 'hf-pretrain[{extra}]'")
