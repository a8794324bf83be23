# The default views of the column's kind.
count: ${oc.select:recipe.views,2} # views of each item
