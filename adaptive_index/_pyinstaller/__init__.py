"""Tells PyInstaller what no import statement names."""

import os


def hook_folders() -> list[str]:
    return [os.path.dirname(__file__)]
