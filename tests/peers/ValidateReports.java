import com.pixelmed.validate.DicomSRValidator;

/** Runs PixelMed's validator on many files. Starting it costs far more than one file does. */
public class ValidateReports {
    public static void main(String[] paths) throws Exception {
        DicomSRValidator validator = new DicomSRValidator();
        for (String path : paths) {
            System.out.print(validator.validate(path) + "\f");
        }
    }
}
