"""The commands `list` and `cache`."""

from typing import Any

from milbench.cli.arguments import parse_arguments
from milbench.config import catalog
from milbench.errors import MilbenchError, format_suggestion


def print_options(arguments: list[str]) -> int:
    """Print the options of config groups with their descriptions.

    Parameters
    ----------
    arguments : list of str
        The groups; all by default.
    """
    groups = [name.removesuffix("s") for name in arguments if "=" not in name] or catalog.GROUPS
    for group in groups:
        if group not in catalog.GROUPS:
            suggestion = format_suggestion(group, catalog.GROUPS)
            raise MilbenchError(f"{group} is not a group. {suggestion}")
        print(f"{group}=")
        for name, option in catalog.list_options(group).items():
            try:
                description = _describe_option(option.config)
            except MilbenchError as error:
                description = f"UNUSABLE: {' '.join(str(error).split())}"
            print(f"  {name:20}{description}")
    return 0


def manage_cache(arguments: list[str]) -> int:
    """Print the size of the feature cache, or clear it.

    Parameters
    ----------
    arguments : list of str
        Optionally `clear` and `cache_dir=`.
    """
    from milbench.config.run_config import Settings
    from milbench.features.cache import FeatureCache

    keys = parse_arguments(
        [argument for argument in arguments if argument != "clear"], cache_dir=None
    )
    cache = FeatureCache(Settings.from_dict(keys).cache_directory)
    n_entries, n_bytes = cache.size()
    if "clear" in arguments:
        cache.clear()
    verb = "Removed" if "clear" in arguments else "The cache holds"
    print(f"{verb} {n_entries} entries, {n_bytes / 1e6:,.1f} MB, in {cache.features}")
    return 0


def _describe_option(config: dict[str, Any]) -> str:
    description = config.get("description") or config.get("_target_", "")
    if not (tasks := config.get("supported_tasks")):
        return description
    return f"{description} [tasks: {tasks if isinstance(tasks, str) else ', '.join(tasks)}]"
