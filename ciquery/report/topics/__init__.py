"""One file per topic, with its tables and its section of the report, in a class named after the file."""

from importlib import import_module

ORDER = """coverage verdicts failures chronic breakages rates feedback slowdowns commits flakes causes tests hours
    queues timeouts"""
TOPICS = [getattr(import_module(f"{__name__}.{name}"), name.title()) for name in ORDER.split()]
