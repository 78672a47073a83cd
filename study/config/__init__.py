"""The schema and the loader of study files."""
