import java.io.*; import java.util.*;
import org.apache.hadoop.conf.*; import org.apache.hadoop.fs.Path; import org.apache.hadoop.io.*;
import org.apache.hadoop.mapreduce.*; import org.apache.hadoop.mapreduce.lib.input.*; import org.apache.hadoop.mapreduce.lib.output.*;
import org.apache.hadoop.mapreduce.lib.map.TokenCounterMapper; import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** Real Hadoop in local mode, tuned for two cores: HadoopJobs {wordcount,sort,sessions} IN OUT. */
public class HadoopJobs {
  public static class EventMapper extends Mapper<Object, Text, Text, LongWritable> {
    private final Text user = new Text();
    private final LongWritable time = new LongWritable();
    @Override public void map(Object offset, Text line, Context context) throws IOException, InterruptedException {
      String[] fields = line.toString().split("\t");
      user.set(fields[0]);
      time.set(Long.parseLong(fields[1]));
      context.write(user, time);
    }
  }

  public static class SessionReducer extends Reducer<Text, LongWritable, Text, IntWritable> {
    @Override public void reduce(Text user, Iterable<LongWritable> values, Context context) throws IOException, InterruptedException {
      long[] times = new long[16];
      int count = 0, sessions = 1;
      for (LongWritable value : values) {
        if (count == times.length) times = Arrays.copyOf(times, 2 * count);
        times[count++] = value.get();
      }
      Arrays.sort(times, 0, count);
      for (int i = 1; i < count; i++) if (times[i] - times[i - 1] > 1800) sessions++;
      context.write(user, new IntWritable(sessions));
    }
  }

  public static void main(String[] args) throws Exception {
    Configuration conf = new Configuration();
    conf.setInt("mapreduce.local.map.tasks.maximum", 2);
    conf.setInt("mapreduce.local.reduce.tasks.maximum", 2);
    conf.setInt("mapreduce.client.completion.pollinterval", 20);
    conf.setInt("mapreduce.task.io.sort.mb", 16); // Faster here than 100 or 512.
    conf.setInt("mapreduce.task.io.sort.factor", 100);
    conf.setInt("io.file.buffer.size", 1 << 17);
    conf.setLong("mapreduce.input.fileinputformat.split.minsize", 128 << 20);
    Job job = Job.getInstance(conf);
    job.setNumReduceTasks(2);
    job.setOutputKeyClass(Text.class);
    switch (args[0]) {
      case "wordcount" -> {
        job.setMapperClass(TokenCounterMapper.class);
        job.setCombinerClass(IntSumReducer.class);
        job.setReducerClass(IntSumReducer.class);
        job.setOutputValueClass(IntWritable.class);
      }
      case "sort" -> {
        job.setInputFormatClass(KeyValueTextInputFormat.class);
        job.setOutputValueClass(Text.class);
      }
      case "sessions" -> {
        job.setMapperClass(EventMapper.class);
        job.setReducerClass(SessionReducer.class);
        job.setMapOutputValueClass(LongWritable.class);
        job.setOutputValueClass(IntWritable.class);
      }
      default -> throw new IllegalArgumentException(args[0]);
    }
    FileInputFormat.addInputPath(job, new Path(args[1]));
    FileOutputFormat.setOutputPath(job, new Path(args[2]));
    System.exit(job.waitForCompletion(false) ? 0 : 1);
  }
}
