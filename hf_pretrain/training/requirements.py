"""The packages that may not be installed, which only some `training` settings and some conversions need."""

from importlib.util import find_spec

from hf_pretrain.messages import UserError, suggest
from hf_pretrain.training.recipe import Section

# The module to import, by logger and by a part of an optimiser's name. The first part that fits decides.
_LOGGERS = {"azure_ml": "azureml", "flyte": "flytekit"}
_OPTIMIZERS = {
    "galore": "galore_torch",
    "apollo": "apollo_torch",
    "schedule_free": "schedulefree",
    "lomo": "lomo_optim",
    "grokadamw": "grokadamw",
    "stable_adamw": "optimi",
    "torch_xla": "torch_xla",
    "torch_npu": "torch_npu",
    "apex": "apex",
    "anyprecision": "torchdistx",
    **dict.fromkeys(["torch_4bit", "torch_8bit"], "torchao"),
    **dict.fromkeys(["bit", "bnb", "ademamix"], "bitsandbytes"),
}
_DISTRIBUTIONS = {"azureml": "azureml-sdk", "optimi": "torch-optimi"}


def require_packages(values: Section) -> None:
    optimizer = str(values.get("optim", ""))
    module = next((module for part, module in _OPTIMIZERS.items() if part in optimizer), None)
    if module and not find_spec(module):
        raise _missing(f"training.optim={optimizer}", module)
    given = values.get("report_to") or []
    for logger in set([given] if isinstance(given, str) else map(str, given)) - {"all", "none"}:
        from transformers import integrations

        if logger not in integrations.INTEGRATION_TO_CALLBACK:
            raise UserError(f"There is no logger {logger}. {suggest(logger, integrations.INTEGRATION_TO_CALLBACK)}")
        is_stock = integrations.INTEGRATION_TO_CALLBACK[logger].__module__.startswith("transformers.")
        module = _LOGGERS.get(logger, logger)
        if is_stock and not (find_spec(module) or (logger == "tensorboard" and find_spec("tensorboardX"))):
            raise _missing(f"training.report_to={logger}", module)


def _missing(setting: str, module: str) -> UserError:
    return UserError(
        f"{setting} needs a package. Run: pip install {_DISTRIBUTIONS.get(module, module.replace('_', '-'))}"
    )


def require_extra(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if find_spec(module) is None]:
        raise UserError(f"This needs {' and '.join(missing)}. Run: pip install 'hf-pretrain[{extra}]'")
