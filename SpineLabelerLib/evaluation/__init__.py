"""Evaluation of results against labeled scans."""
