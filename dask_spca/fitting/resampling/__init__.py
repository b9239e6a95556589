"""Fits halves of the samples, to show which components are real."""
