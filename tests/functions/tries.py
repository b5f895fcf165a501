"""Evaluates a JSON list of expressions, and answers with each one's value or its error."""

import ctypes
import errno
import importlib
import json
import sys

NAMES = {
    name: importlib.import_module(name)
    for name in ["fcntl", "os", "resource", "signal", "socket", "subprocess"]
}


def libc(function, *arguments):
    result = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), function)
    return result


def attempt(expression):
    try:
        return eval(expression, {**NAMES, "libc": libc})
    except OSError as error:
        print(error, file=sys.stderr)
        return {"errno": errno.errorcode[error.errno]}


json.dump([attempt(expression) for expression in json.load(sys.stdin)], sys.stdout, default=repr)
