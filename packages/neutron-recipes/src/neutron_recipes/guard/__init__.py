"""The accuracy guard: every export is measured, and then mended or refused."""
