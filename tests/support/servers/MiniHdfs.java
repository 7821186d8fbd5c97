import java.io.File;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.MiniDFSCluster;

/** Runs a name node on the port {@code arguments[0]}, and one data node. Both bind to loopback. */
public class MiniHdfs {
    public static void main(String[] arguments) throws Exception {
        Configuration configuration = new Configuration();
        // With small blocks, a test's files span several blocks.
        configuration.set("dfs.blocksize", "1048576");
        configuration.set("dfs.replication", "1");
        new MiniDFSCluster.Builder(configuration, new File("cluster").getAbsoluteFile())
                .nameNodePort(Integer.parseInt(arguments[0]))
                .build()
                .waitActive();
        Files.createFile(Path.of("ready"));
        Thread.currentThread().join();
    }
}
