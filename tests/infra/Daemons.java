import java.util.ArrayList;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.ha.HAServiceProtocol.RequestSource;
import org.apache.hadoop.ha.HAServiceProtocol.StateChangeRequestInfo;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.hdfs.server.namenode.ha.BootstrapStandby;
import org.apache.hadoop.mapred.JobConf;
import org.apache.hadoop.mapreduce.v2.hs.JobHistoryServer;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.service.Service;
import org.apache.hadoop.yarn.conf.YarnConfiguration;
import org.apache.hadoop.yarn.server.nodemanager.NodeManager;
import org.apache.hadoop.yarn.server.resourcemanager.ResourceManager;

/** Hadoop's daemons in one JVM, set up by the site files on the class path. Each argument is one node's site file. */
public class Daemons {
    public static void main(String[] args) {
        try {
            DefaultMetricsSystem.setMiniClusterMode(true); // Lets them share the JVM's metrics.
            NameNode nameNode = startNameNodes();
            ResourceManager resourceManager = startDaemon(new ResourceManager(), new JobConf());
            var dataNodes = new ArrayList<DataNode>();
            for (String nodeSiteFile : args) {
                JobConf conf = new JobConf();
                conf.addResource(nodeSiteFile);
                dataNodes.add(DataNode.createDataNode(new String[0], new HdfsConfiguration(conf)));
                startDaemon(new NodeManager(), conf);
            }
            startDaemon(new JobHistoryServer(), new JobConf());
            while (nameNode.isInSafeMode()
                    || !dataNodes.stream().allMatch(dataNode -> dataNode.isDatanodeFullyStarted(true))
                    || resourceManager.getResourceScheduler().getNumClusterNodes() < args.length) {
                Thread.sleep(50);
            }
            System.out.println("Hadoop is ready");
            nameNode.join();
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1); // The other daemons' threads would keep the JVM alive.
        }
    }

    /** Formats HDFS and returns its active NameNode: the only one, or the second of a name service's two. */
    static NameNode startNameNodes() throws Exception {
        String nameService = new HdfsConfiguration().get("dfs.nameservices");
        if (nameService == null) {
            NameNode.format(new HdfsConfiguration());
            return NameNode.createNameNode(new String[0], new HdfsConfiguration());
        }
        String[] ids = new HdfsConfiguration().getStrings("dfs.ha.namenodes." + nameService);
        NameNode.format(configureNameNode(ids[0]));
        NameNode.createNameNode(new String[0], configureNameNode(ids[0]));
        if (BootstrapStandby.run(new String[] {"-force"}, configureNameNode(ids[1])) != 0) {
            throw new IllegalStateException("cannot bootstrap the second NameNode");
        }
        NameNode nameNode = NameNode.createNameNode(new String[0], configureNameNode(ids[1]));
        nameNode.getRpcServer().transitionToActive(new StateChangeRequestInfo(RequestSource.REQUEST_BY_USER));
        return nameNode;
    }

    static HdfsConfiguration configureNameNode(String id) {
        HdfsConfiguration conf = new HdfsConfiguration();
        conf.set("dfs.ha.namenode.id", id);
        conf.set("dfs.namenode.name.dir", "file://" + conf.get("hadoop.tmp.dir") + "/" + id);
        return conf;
    }

    static <T extends Service> T startDaemon(T daemon, Configuration conf) {
        daemon.init(new YarnConfiguration(conf));
        daemon.start();
        return daemon;
    }
}
