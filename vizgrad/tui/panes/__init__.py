"""One file for each pane. A pane is given a `Playhead`, and redraws whenever that moves."""
