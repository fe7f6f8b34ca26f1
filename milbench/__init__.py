"""milbench: a benchmark framework for multiple-instance learning."""

import time
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"
#: A source file that was modified after this time may differ from its code in memory.
STARTED = time.time()

# In a checkout, conf/ and plugins/ are beside this package instead of inside it.
if not (Path(__file__).parent / "plugins").is_dir():
    __path__.append(str(Path(__file__).parent.parent))

#: The module of each public name. They are imported on first use, so that `--help` is fast.
LAZY_EXPORTS = {
    "Bags": "bags",
    "Classification": "tasks.classification",
    "Clip": "media.clip",
    "Data": "data.dataset",
    "Dataset": "data.dataset",
    "Extraction": "features.feature",
    "Feature": "features.feature",
    "InstanceTransformer": "methods.transform",
    "Method": "methods.method",
    "MilbenchError": "errors",
    "MultilabelClassification": "tasks.multilabel",
    "Regression": "tasks.regression",
    "Scaler": "numerics.scaler",
    "SurvivalAnalysis": "tasks.survival",
    "Task": "tasks.base",
    "TorchMethod": "methods.deep.method",
    "Tuned": "methods.tuning",
    "benchmark": "api.benchmark",
    "compare": "api.compare",
    "load_model": "model_file",
    "load_runs": "api.compare",
}

if TYPE_CHECKING:
    from milbench.api.benchmark import benchmark as benchmark
    from milbench.api.compare import compare as compare
    from milbench.api.compare import load_runs as load_runs
    from milbench.bags import Bags as Bags
    from milbench.data.dataset import Data as Data
    from milbench.data.dataset import Dataset as Dataset
    from milbench.errors import MilbenchError as MilbenchError
    from milbench.features.feature import Extraction as Extraction
    from milbench.features.feature import Feature as Feature
    from milbench.media.clip import Clip as Clip
    from milbench.methods.deep.method import TorchMethod as TorchMethod
    from milbench.methods.method import Method as Method
    from milbench.methods.transform import InstanceTransformer as InstanceTransformer
    from milbench.methods.tuning import Tuned as Tuned
    from milbench.model_file import load_model as load_model
    from milbench.numerics.scaler import Scaler as Scaler
    from milbench.tasks.base import Task as Task
    from milbench.tasks.classification import Classification as Classification
    from milbench.tasks.multilabel import MultilabelClassification as MultilabelClassification
    from milbench.tasks.regression import Regression as Regression
    from milbench.tasks.survival import SurvivalAnalysis as SurvivalAnalysis
else:
    __all__ = list(LAZY_EXPORTS)

    def __getattr__(name: str) -> Any:
        if name not in LAZY_EXPORTS:
            raise AttributeError(f"module 'milbench' has no attribute {name!r}")
        return getattr(import_module(f"milbench.{LAZY_EXPORTS[name]}"), name)

    def __dir__() -> list[str]:
        return [*LAZY_EXPORTS, "__version__"]
