"""Runs one function of this folder, given as module.function, with a ROS context."""

import faulthandler
import importlib
import sys

import common

faulthandler.dump_traceback_later(3 * common.TIMEOUT, exit=True)
module, name = sys.argv[1].split(".")
with common.Ros() as ros:
    getattr(importlib.import_module(module), name)(ros, *sys.argv[2:])
