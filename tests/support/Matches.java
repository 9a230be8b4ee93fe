import java.io.*;
import java.util.*;
import java.util.regex.*;

/** Reads a line of subjects, then a pattern a line, all in hex. Prints each pattern's matches and their groups. */
public class Matches {
    static String text(String hex) throws IOException {
        return new String(HexFormat.of().parseHex(hex), "UTF-8");
    }

    public static void main(String[] args) throws IOException {
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        String[] subjects = in.readLine().split(",", -1);
        for (String line; (line = in.readLine()) != null; ) {
            try {
                Pattern pattern = Pattern.compile(text(line));
                List<Object> all = new ArrayList<>();
                for (String hex : subjects) {
                    List<Object> spans = new ArrayList<>();
                    String subject = text(hex);
                    for (Matcher match = pattern.matcher(subject); match.find(); ) {
                        List<Object> groups = new ArrayList<>();
                        for (int i = 0; i <= match.groupCount(); i++) {
                            String group = match.group(i);
                            groups.add(group == null ? null : Arrays.toString(group.codePoints().toArray()));
                        }
                        spans.add(groups);
                    }
                    all.add(spans);
                }
                System.out.println(all);
            } catch (RuntimeException error) {
                System.out.println("null");
            }
        }
    }
}
