import java.nio.file.*;
import java.util.*;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.mapred.Counters;
import org.apache.hadoop.streaming.StreamJob;
import org.apache.hadoop.util.ToolRunner;

/** Runs Hadoop Streaming with the NUL-separated arguments in each FILE. Writes the exit code and counters to FILE.result. */
public class RunAll extends StreamJob {
  public static void main(String[] files) throws Exception {
    for (String file : files) {
      Configuration conf = new Configuration();
      conf.setInt("mapreduce.client.completion.pollinterval", 10);
      conf.setInt("mapreduce.client.progressmonitor.pollinterval", 10);
      conf.setInt("mapreduce.task.io.sort.mb", 2);
      conf.set("hadoop.tmp.dir", Path.of("hadoop-tmp").toAbsolutePath().toString());
      conf.set("mapreduce.jobtracker.staging.root.dir", "${hadoop.tmp.dir}/staging");
      RunAll job = new RunAll();
      List<String> lines = new ArrayList<>();
      try {
        lines.add("" + ToolRunner.run(conf, job, Files.readString(Path.of(file)).split("\0", -1)));
      } catch (Exception error) {
        error.printStackTrace();
        lines.add("1"); // The JVM's exit code for an uncaught exception.
      }
      if (lines.get(0).equals("0"))
        for (Counters.Group group : job.running_.getCounters())
          for (Counters.Counter counter : group)
            lines.add(group.getName() + "\t" + counter.getName() + "\t" + counter.getValue());
      Files.write(Path.of(file + ".result"), lines);
    }
    System.exit(0);
  }
}
