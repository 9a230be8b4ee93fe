while read -r user time page amount; do
    echo "reporter:counter:pages,$page,1" >&2
    echo "reporter:counter:money,all of it,$amount" >&2
    echo "$page"
done
echo "reporter:status:done" >&2
echo "reporter:counter:money,too,many,1" >&2
echo "reporter:counter:money,owed,-7" >&2
