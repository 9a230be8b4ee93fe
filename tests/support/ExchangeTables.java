import java.io.File;
import java.time.LocalDate;
import org.apache.avro.file.CodecFactory;
import org.apache.avro.file.DataFileReader;
import org.apache.avro.file.DataFileWriter;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hive.ql.exec.vector.DateColumnVector;
import org.apache.orc.OrcFile;
import org.apache.orc.TypeDescription;

/** In the directory args[0], copy each Avro file record by record, and write ORC dates in both calendars. */
public class ExchangeTables {
    public static void main(String[] args) throws Exception {
        for (File source : new File(args[0]).listFiles((directory, name) -> name.endsWith(".avro"))) {
            copyAvro(source, new File(source + ".copy"));
        }
        writeDates(args[0] + "/julian.orc", false);
        writeDates(args[0] + "/proleptic.orc", true);
    }

    static void copyAvro(File source, File target) throws Exception {
        try (var reader = new DataFileReader<>(source, new GenericDatumReader<>());
                var writer = new DataFileWriter<>(new GenericDatumWriter<>())) {
            writer.setCodec(CodecFactory.fromString(reader.getMetaString("avro.codec")));
            writer.create(reader.getSchema(), target);
            for (Object record : reader) {
                writer.append(record);
            }
        }
    }

    static void writeDates(String path, boolean isProleptic) throws Exception {
        var schema = TypeDescription.fromString("struct<day:date>");
        var options = OrcFile.writerOptions(new Configuration()).setSchema(schema).setProlepticGregorian(isProleptic);
        try (var writer = OrcFile.createWriter(new Path(path), options)) {
            var batch = schema.createRowBatchV2();
            var days = ((DateColumnVector) batch.cols[0]).setUsingProlepticCalendar(true);
            for (int year : new int[] {1, 1500, 2026}) {
                days.vector[batch.size++] = LocalDate.of(year, 1, 1).toEpochDay();
            }
            writer.addRowBatch(batch);
        }
    }
}
