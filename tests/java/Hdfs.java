import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.util.Arrays;
import org.apache.hadoop.conf.Configurable;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.DistributedFileSystem;
import org.apache.hadoop.hdfs.protocol.ErasureCodingPolicy;
import org.apache.hadoop.hdfs.server.datanode.DataNode;
import org.apache.hadoop.hdfs.server.namenode.NameNode;
import org.apache.hadoop.io.erasurecode.ECSchema;
import org.apache.hadoop.metrics2.lib.DefaultMetricsSystem;
import org.apache.hadoop.net.StandardSocketFactory;

/**
 * Runs a NameNode on loopback, and prints its URL once it is ready. The arguments are a folder for the data, and the
 * loopback address of each DataNode, whose blocks go into a subfolder of that name.
 */
class Hdfs {
    public static void main(String[] args) throws Exception {
        Configuration settings = new Configuration();
        settings.set("fs.defaultFS", "hdfs://127.0.0.1:0");
        settings.set("hadoop.tmp.dir", args[0]);
        settings.set("dfs.namenode.http-address", "127.0.0.1:0");
        settings.set("dfs.namenode.datanode.registration.ip-hostname-check", "false");
        settings.set("dfs.replication", "1");
        settings.set("dfs.blocksize", "1m");
        // It spares thousands of syncs, and the NameNode is never restarted.
        settings.set("dfs.namenode.edits.noeditlogchannelflush", "true");
        DefaultMetricsSystem.setMiniClusterMode(true);

        NameNode.format(settings);
        NameNode nameNode = NameNode.createNameNode(new String[0], settings);
        String url = "hdfs://127.0.0.1:" + nameNode.getNameNodeAddress().getPort();
        FileSystem.setDefaultUri(settings, url);
        String[] hosts = Arrays.copyOfRange(args, 1, args.length);
        for (String host : hosts) {
            startDataNode(new Configuration(settings), host, args[0] + "/" + host);
        }
        var nodes = nameNode.getNamesystem().getBlockManager().getDatanodeManager();
        while (nodes.getDatanodes().stream().filter(node -> node.getRemaining() > 0).count() < hosts.length) {
            Thread.sleep(20);
        }
        if (hosts.length >= 3) {
            makeErasureCodedFolder((DistributedFileSystem) FileSystem.get(settings), new Path("/striped"));
        }
        System.out.println(url);
        nameNode.join();
    }

    static void makeErasureCodedFolder(DistributedFileSystem files, Path folder) throws IOException {
        ErasureCodingPolicy[] policies = {new ErasureCodingPolicy(new ECSchema("rs", 2, 1), 64 << 10)};
        String name = files.addErasureCodingPolicies(policies)[0].getPolicy().getName();
        files.enableErasureCodingPolicy(name);
        files.mkdirs(folder);
        files.setErasureCodingPolicy(folder, name);
    }

    static void startDataNode(Configuration settings, String host, String folder) throws IOException {
        for (String address : new String[] {"address", "http.address", "ipc.address"}) {
            settings.set("dfs.datanode." + address, host + ":0");
        }
        settings.set("dfs.datanode.hostname", host);
        settings.set("dfs.datanode.data.dir", folder);
        settings.setClassLoader(OwnAddressSockets.class.getClassLoader());
        settings.set("hadoop.rpc.socket.factory.class.default", OwnAddressSockets.class.getName());
        DataNode.createDataNode(new String[0], settings);
    }

    /** A NameNode knows a DataNode by the address that it calls from, which on loopback would be 127.0.0.1 for all. */
    public static class OwnAddressSockets extends StandardSocketFactory implements Configurable {
        private Configuration settings;

        @Override
        public Socket createSocket() throws IOException {
            Socket socket = super.createSocket();
            socket.bind(new InetSocketAddress(settings.get("dfs.datanode.hostname"), 0));
            return socket;
        }

        /** Hadoop shares connections among factories that are equal. */
        @Override
        public boolean equals(Object other) {
            return this == other;
        }

        @Override
        public void setConf(Configuration settings) {
            this.settings = settings;
        }

        @Override
        public Configuration getConf() {
            return settings;
        }
    }
}
