import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;

/** Runs a NameNode and a DataNode on loopback, with their data in the given folder. Prints the URL once they are ready. */
class Hdfs {
    public static void main(String[] args) throws Exception {
        Configuration settings = new Configuration();
        settings.set("fs.defaultFS", "hdfs://127.0.0.1:0");
        settings.set("hadoop.tmp.dir", args[0]);
        for (String address : new String[] {
            "dfs.namenode.http-address", "dfs.datanode.address", "dfs.datanode.http.address", "dfs.datanode.ipc.address"
        }) {
            settings.set(address, "127.0.0.1:0");
        }
        settings.set("dfs.datanode.hostname", "127.0.0.1");
        settings.set("dfs.replication", "1");
        settings.set("dfs.blocksize", "1m");
        // It spares thousands of syncs, and the NameNode is never restarted.
        settings.set("dfs.namenode.edits.noeditlogchannelflush", "true");
        DefaultMetricsSystem.setMiniClusterMode(true);

        NameNode.format(settings);
        NameNode nameNode = NameNode.createNameNode(new String[0], settings);
        String url = "hdfs://127.0.0.1:" + nameNode.getNameNodeAddress().getPort();
        FileSystem.setDefaultUri(settings, url);
        DataNode.createDataNode(new String[0], settings);
        while (nameNode.getNamesystem().getCapacityRemaining() == 0) {
            Thread.sleep(20);
        }
        System.out.println(url);
        nameNode.join();
    }
}
