import com.pixelmed.validate.DicomSRValidator;

/** PixelMed's SR validator over several files, since it takes long to start. */
public class Validate {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String path : paths) {
            System.out.println("File " + path);
            System.out.println(validator.validate(path));
        }
    }
}
