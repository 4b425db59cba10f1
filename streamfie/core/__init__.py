"""Fragments, regions and ragged arrays: the plain types that every layer shares."""
