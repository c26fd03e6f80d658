"""Decides which cache and which config a call means."""

from dataclasses import replace
from pathlib import Path

from ciquery import config as configuration
from ciquery.cache import Cache
from ciquery.errors import CiqueryError
from ciquery.history import History
from ciquery.query import Query, Reader


def open_history(data_dir: str | Path | None, config_path: str | Path | None, sample: bool | str = False) -> History:
    config = configuration.load(config_path)
    root = config.data if data_dir is None else Path(data_dir).expanduser().absolute()
    if sample is True or (sample == "auto" and data_dir is None and not Cache(root).exists):
        from ciquery.sample import ensure_sample

        root = ensure_sample(config.sample_data if data_dir is None else root)
    elif data_dir is not None and not root.exists():
        raise CiqueryError(f"{root} does not exist. `ciquery sync`, `import` or `demo` creates a cache.")
    if Cache(root).simulated_until is not None and (config_path is None or data_dir is None):
        # The sample brings its own projects; notes and reports stay in the user's folder.
        config = replace(configuration.load(root / configuration.FILE_NAME), path=config.home / configuration.FILE_NAME)
    return History(Query(Reader(root, config)))
