"""A Flask service with one real leak, and one bounded cache that holds more."""

import functools
import itertools
import os

from flask import Flask

app = Flask(__name__)
_SEEN = []
_numbers = itertools.count()


def load_profile(number):
    _SEEN.append(bytes(20000 + number % 7))


@functools.lru_cache(maxsize=32)
def render(number):
    return "x" * (400000 + number % 7)


@app.route("/")
def index():
    number = next(_numbers)
    load_profile(number)
    render(number)
    return str(os.getpid())
