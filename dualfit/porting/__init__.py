"""Converting models to and from the frameworks' own, and finding why a port trains differently."""
