# The default views of the column's kind.
count: ${recipe.views} # views of each item
