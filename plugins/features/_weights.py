"""Location, download and revision check of pretrained weights."""

from importlib.util import find_spec
from pathlib import Path

from milbench.errors import MilbenchError
from milbench.utils.fingerprint import compute_content_digest, compute_digest

_WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")  # the second is read with weights_only


def find_weights(model: str, revision: str | None) -> tuple[str, str, Path]:
    """Locate a model's weights, downloading them if they are not on disk.

    Parameters
    ----------
    model : str
        A Hugging Face model name or a directory.
    revision : str or None
        The required commit or directory digest.

    Returns
    -------
    name : str
    revision : str
    directory : Path
    """
    required_packages = ["torch", "transformers", *(["timm"] if model.startswith("timm/") else [])]
    missing_packages = [name for name in required_packages if find_spec(name) is None]
    if missing_packages:
        raise MilbenchError(
            f"feature.model={model} needs {' and '.join(missing_packages)}: run `pip install "
            f"{' '.join(missing_packages)}`, "
            "or install milbench with its `images` extra (and `timm`)."
        )
    directory = Path(model).expanduser()
    if not directory.is_dir():
        directory = _download_model(model, revision)
        return model, directory.name, directory
    if not _has_weights(directory):
        raise MilbenchError(
            f"feature.model={model} must contain config.json and model.safetensors."
        )
    files = sorted(
        file for pattern in ("*.json", *_WEIGHT_PATTERNS) for file in directory.glob(pattern)
    )
    digest = compute_digest(
        [(file.name, compute_content_digest(file.open("rb"))) for file in files]
    )
    if revision not in (None, digest):
        raise MilbenchError(
            f"The model in {directory} has changed: its revision is {digest}, not {revision}. "
            "Restore it, or train again."
        )
    return str(directory.resolve()), digest, directory


def _download_model(model: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download

    cause = "it has no PyTorch weights"
    for is_local in (True, False):
        for weights in _WEIGHT_PATTERNS:
            try:
                directory = snapshot_download(
                    model,
                    revision=revision,
                    allow_patterns=["*.json", weights],
                    local_files_only=is_local,
                )
            except Exception as error:  # the hub and its HTTP client have no common exception class
                cause = f"{type(error).__name__}: {' '.join(str(error).split())[:150]}"
                break
            if _has_weights(Path(str(directory))):
                return Path(str(directory))
    raise MilbenchError(
        f"feature.model={model} is not a directory and could not be downloaded ({cause}). Without "
        f"a network, run `hf download {model} --local-dir DIRECTORY` on another machine, copy the "
        "directory here and set feature.model=DIRECTORY."
    )


def _has_weights(directory: Path) -> bool:
    has_checkpoint = any(any(directory.glob(pattern)) for pattern in _WEIGHT_PATTERNS)
    return has_checkpoint and (directory / "config.json").exists()
