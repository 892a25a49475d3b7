import java.io.OutputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.List;
import org.apache.hadoop.io.BinaryComparable;
import org.apache.hadoop.io.LongWritable;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.RecordReader;
import org.apache.hadoop.mapreduce.TaskAttemptID;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.FileSplit;
import org.apache.hadoop.mapreduce.lib.input.FixedLengthInputFormat;
import org.apache.hadoop.mapreduce.lib.input.TextInputFormat;
import org.apache.hadoop.mapreduce.task.TaskAttemptContextImpl;

/**
 * Reads FOLDER/input with Hadoop's own input formats, for each FOLDER,FORMAT,BLOCK,MIN,MAX in its arguments. It lists the
 * splits in FOLDER/splits, and writes the records of the Nth to FOLDER/records-N, as the test job `model` would with
 * `mode=places` and `raw` output, which can hold records with line breaks.
 */
class Records {
    public static void main(String[] args) throws Exception {
        for (String arg : args) {
            String[] words = arg.split(",");
            Job job = Job.getInstance();
            job.getConfiguration().set("fs.file.impl.disable.cache", "true");
            job.getConfiguration().set("fs.local.block.size", words[2]);
            FileInputFormat.setMinInputSplitSize(job, Long.parseLong(words[3]));
            FileInputFormat.setMaxInputSplitSize(job, Long.parseLong(words[4]));
            FileInputFormat.setInputDirRecursive(job, true);
            FileInputFormat.setInputPaths(job, words[0] + "/input");
            read(job, format(job, words[1].split("=")), Path.of(words[0]));
        }
    }

    static FileInputFormat<LongWritable, ? extends BinaryComparable> format(Job job, String[] format) {
        if (format[0].equals("fixed:length")) {
            FixedLengthInputFormat.setRecordLength(job.getConfiguration(), Integer.parseInt(format[1]));
            return new FixedLengthInputFormat();
        }
        if (format[0].equals("delimited:by")) {
            job.getConfiguration().set("textinputformat.record.delimiter", format[1]);
        }
        return new TextInputFormat();
    }

    static void read(Job job, FileInputFormat<LongWritable, ? extends BinaryComparable> format, Path folder)
            throws Exception {
        List<FileSplit> splits = new ArrayList<>();
        format.getSplits(job).forEach(split -> splits.add((FileSplit) split));
        splits.sort(Comparator.comparing(FileSplit::getPath).thenComparing(FileSplit::getStart));
        List<String> listed = new ArrayList<>();
        for (FileSplit split : splits) {
            String file = split.getPath().toString().split("/input/")[1];
            var context = new TaskAttemptContextImpl(job.getConfiguration(), new TaskAttemptID());
            try (RecordReader<LongWritable, ? extends BinaryComparable> reader = format.createRecordReader(split, context);
                    OutputStream out = Files.newOutputStream(folder.resolve("records-" + listed.size()))) {
                reader.initialize(split, context);
                while (reader.nextKeyValue()) {
                    out.write(("main" + file + reader.getCurrentKey()).getBytes());
                    out.write(reader.getCurrentValue().getBytes(), 0, reader.getCurrentValue().getLength());
                }
            }
            listed.add(file + " " + split.getStart() + " " + (split.getStart() + split.getLength()));
        }
        Files.write(folder.resolve("splits"), listed);
    }
}
