"""Writing models as files for other runtimes. The back ends' writers do the graphs; what a family adds is here."""
