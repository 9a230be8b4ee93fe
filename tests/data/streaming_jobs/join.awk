BEGIN { FS = OFS = "\t" }
$2 == 0 { user = $1; name = $3; next }
{ total_amounts[$1 == user ? name : "nobody"] += $5 }
END { for (name in total_amounts) print name, total_amounts[name] | "LC_ALL=C sort" }
