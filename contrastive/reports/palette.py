"""The colours that figures and charts share."""

INK, MUTED, FAINT, GREY = "#1d2430", "#667080", "#eeefec", "#b9c0ca"
BLUE, ORANGE = "#2f62c9", "#e5883a"
COLOURS = (
    *(BLUE, ORANGE, "#2a9d78", "#d1495b", "#8a63c9"),
    *("#45b3d6", "#8c6a4f", "#e07fb8", "#a8ad35", "#4b5668"),
)
