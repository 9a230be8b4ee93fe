import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;

/** Writes one SequenceFile for each sample value into the directory that the first argument names. */
public class WriteContainers {
  public static class Doubles extends ArrayWritable {
    public Doubles() {
      super(DoubleWritable.class, new Writable[] {new DoubleWritable(1.5)});
    }
  }

  public static void main(String[] args) throws Exception {
    var sorted = new SortedMapWritable<IntWritable>();
    sorted.put(new IntWritable(10), new BytesWritable(new byte[] {0, -1}));
    sorted.put(new IntWritable(9), NullWritable.get());
    var map = new MapWritable();
    List<Writable> values = List.of(
        new Text("\u00e9".repeat(100)), new BooleanWritable(true), new FloatWritable(0.5f), new DoubleWritable(-1e300),
        new LongWritable(Long.MIN_VALUE), new VIntWritable(-300), new VLongWritable(1L << 40),
        new ShortWritable((short) -2), new ByteWritable((byte) -3), MD5Hash.digest(""), sorted, new Doubles(),
        new ArrayWritable(new String[] {"a"}), new ArrayPrimitiveWritable(new long[] {7}), new MapWritable());
    for (int index = 0; index < values.size(); index++) map.put(new IntWritable(index), values.get(index));

    write(args[0], "map", map);
    write(args[0], "sorted", sorted);
    write(args[0], "short", new ShortWritable(Short.MIN_VALUE));
    write(args[0], "byte", new ByteWritable((byte) -2));
    write(args[0], "md5", MD5Hash.digest(""));
    write(args[0], "texts", new ArrayWritable(new String[] {"\ud83d\ude00", ""}));
    write(args[0], "text-array", new ArrayWritable(Text.class, new Writable[] {new Text("a"), new Text("")}));
    write(args[0], "ints", new ArrayWritable(IntWritable.class, new Writable[] {new IntWritable(1)}));
    write(args[0], "subclass", new Doubles());
    for (Object array : List.of(new boolean[] {true, false}, new byte[] {-1}, new char[] {'\u00e9'}, new short[] {-1},
        new int[] {}, new long[] {-1}, new float[] {0.5f}, new double[] {0.1})) {
      write(args[0], array.getClass().getSimpleName().replace("[]", "-array"), new ArrayPrimitiveWritable(array));
    }
  }

  static void write(String directory, String name, Writable value) throws Exception {
    try (var writer = SequenceFile.createWriter(new Configuration(), SequenceFile.Writer.file(new Path(directory, name)),
        SequenceFile.Writer.keyClass(Text.class), SequenceFile.Writer.valueClass(value.getClass()))) {
      writer.append(new Text("a"), value);
      writer.append(new Text("b"), value);
    }
  }
}
