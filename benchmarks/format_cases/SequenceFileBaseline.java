import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.io.SequenceFile.CompressionType;
import org.apache.hadoop.util.ReflectionUtils;

/** SequenceFileBaseline read FILE, or SequenceFileBaseline sequencefile|mapfile FILE OUT COMPRESSION: prints records and seconds. */
public class SequenceFileBaseline {
  static final int MAX_BUFFERED_PAIRS = 1_000_000;
  static long loadingNanos;

  interface Sink {
    void append(Writable key, Writable value) throws java.io.IOException;
  }

  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    // Mapfold writes no .crc files, so neither does the baseline.
    conf.set("fs.file.impl", "org.apache.hadoop.fs.RawLocalFileSystem");
    conf.setInt("io.file.buffer.size", 1 << 16);
    FileSystem.get(conf);
    try (SequenceFile.Reader in = new SequenceFile.Reader(conf, SequenceFile.Reader.file(new Path(args[1])))) {
      if (args[0].equals("read")) read(in, conf);
      else write(in, conf, args[0].equals("mapfile"), new Path(args[2]), CompressionType.valueOf(args[3]));
    }
  }

  static Writable newWritable(Class<?> writableClass, Configuration conf) {
    return (Writable) ReflectionUtils.newInstance(writableClass, conf);
  }

  static void read(SequenceFile.Reader in, Configuration conf) throws Exception {
    Writable key = newWritable(in.getKeyClass(), conf), value = newWritable(in.getValueClass(), conf);
    long count = 0, start = System.nanoTime();
    while (in.next(key, value)) count++;
    report(count, start);
  }

  static void write(SequenceFile.Reader in, Configuration conf, boolean map, Path path, CompressionType type)
      throws Exception {
    SequenceFile.Writer.Option values = SequenceFile.Writer.valueClass(in.getValueClass());
    long count, start = System.nanoTime();
    if (map) {
      var keys = MapFile.Writer.keyClass(in.getKeyClass().asSubclass(WritableComparable.class));
      try (var out = new MapFile.Writer(conf, path, keys, values, MapFile.Writer.compression(type))) {
        count = copy(in, conf, (key, value) -> out.append((WritableComparable<?>) key, value));
      }
    } else {
      try (var out = SequenceFile.createWriter(conf, SequenceFile.Writer.file(path),
          SequenceFile.Writer.keyClass(in.getKeyClass()), values, SequenceFile.Writer.compression(type))) {
        count = copy(in, conf, out::append);
      }
    }
    report(count, start + loadingNanos);
  }

  /** Loads some pairs off the clock and appends them, in turn: all at once would not fit the heap. */
  static long copy(SequenceFile.Reader in, Configuration conf, Sink out) throws Exception {
    for (long count = 0; ; ) {
      long start = System.nanoTime();
      var pairs = new java.util.ArrayList<Writable[]>();
      while (pairs.size() < MAX_BUFFERED_PAIRS) {
        Writable[] pair = {newWritable(in.getKeyClass(), conf), newWritable(in.getValueClass(), conf)};
        if (!in.next(pair[0], pair[1])) break;
        pairs.add(pair);
      }
      System.gc();
      loadingNanos += System.nanoTime() - start;
      for (Writable[] pair : pairs) out.append(pair[0], pair[1]);
      count += pairs.size();
      if (pairs.size() < MAX_BUFFERED_PAIRS) return count;
    }
  }

  static void report(long count, long start) {
    System.out.println(count + " " + (System.nanoTime() - start) / 1e9);
  }
}
