"""The options of a run: as declared, as the user wrote them, and as resolved."""
