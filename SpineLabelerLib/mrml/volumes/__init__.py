"""Volume nodes: conversion to `Volume`, identification by content, transforms and coregistration."""

from SpineLabelerLib.mrml.volumes.conversion import NodeVolume, add_volume_node

__all__ = ["NodeVolume", "add_volume_node"]
