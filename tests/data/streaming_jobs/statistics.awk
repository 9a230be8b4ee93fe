BEGIN { FS = OFS = "\t" }
{
    print "LongValueSum:sum " $3, $4
    print "LongValueMax:max " $3, $4 - 500
    print "longvaluemin:min:" $3, "+" $4
    print "DoubleValueSum:quarters " $3, $4 / 4
    print "DoubleValueSum:large", $4 "e6d"
    print "StringValueMax:last " $3, $1
    print "StringValueMin:first " $3, $1
    print "UniqValueCount:users " $3, $1
    print "ValueHistogram:visits " $3, $1
    print "ValueHistogram:weighted", $3, $4
}
