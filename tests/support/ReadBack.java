import java.io.*;
import java.nio.charset.StandardCharsets;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.*;
import org.apache.hadoop.mapred.FileSplit;
import org.apache.hadoop.mapred.SequenceFileRecordReader;
import org.apache.hadoop.util.ReflectionUtils;

/** For each argument, writes ARGUMENT.txt: the pairs that Hadoop reads from it, in splits or by looking each key up. */
public class ReadBack {
  static final Configuration CONF = new Configuration();
  static final long SPLIT_BYTES = 50_000;

  public static void main(String[] args) throws Exception {
    for (String name : args) {
      try (PrintWriter out = new PrintWriter(name + ".txt", StandardCharsets.UTF_8)) {
        if (new File(name).isDirectory()) lookUp(new Path(name), out);
        else readSplits(name, out);
      }
    }
  }

  static void readSplits(String name, PrintWriter out) throws Exception {
    for (long start = 0, size = new File(name).length(); start < size; start += SPLIT_BYTES) {
      var split = new FileSplit(new Path(name), start, Math.min(SPLIT_BYTES, size - start), (String[]) null);
      var in = new SequenceFileRecordReader<Object, Object>(CONF, split);
      Object key = in.createKey(), value = in.createValue();
      while (in.next(key, value)) out.print(key + "\t" + value + "\n");
      in.close();
    }
  }

  static void lookUp(Path path, PrintWriter out) throws Exception {
    try (var scan = new MapFile.Reader(path, CONF); var search = new MapFile.Reader(path, CONF)) {
      var key = (WritableComparable<?>) ReflectionUtils.newInstance(scan.getKeyClass(), CONF);
      var value = (Writable) ReflectionUtils.newInstance(scan.getValueClass(), CONF);
      var found = (Writable) ReflectionUtils.newInstance(scan.getValueClass(), CONF);
      while (scan.next(key, value)) out.print(key + "\t" + search.get(key, found) + "\n");
      if (scan.getKeyClass() == NullWritable.class) out.print(search.get(new Text("absent"), found) == null ? "" : "?");
    }
  }
}
