// Reads images of 64 numbers from 0 to 1, and prints each one's digit and its probability. JNA calls the
// library, so there is no C to write. On Debian its jar is in the package libjna-java.
//
//     java -cp /usr/share/java/jna.jar -Djna.library.path=build Classify.java < build/samples.txt

import com.sun.jna.Library;
import com.sun.jna.Memory;
import com.sun.jna.Native;
import com.sun.jna.Pointer;
import java.util.Locale;
import java.util.Scanner;

public class Classify {
    /** The two functions of digits.h. */
    public interface Digits extends Library {
        long digits_workspace_bytes(long batch);

        int digits_run(float[] images, float[] output0, long batch, Pointer workspace);
    }

    public static void main(String[] arguments) {
        Digits model = Native.load("digits", Digits.class);
        Pointer workspace = new Memory(model.digits_workspace_bytes(1) + 64).align(64);
        float[] image = new float[64], probabilities = new float[10];

        Scanner input = new Scanner(System.in).useLocale(Locale.ROOT);
        while (input.hasNextFloat()) {
            for (int i = 0; i < image.length; i++) image[i] = input.nextFloat();
            int status = model.digits_run(image, probabilities, 1, workspace);
            if (status != 0) throw new IllegalStateException("digits_run returned " + status);
            int best = 0;
            for (int digit = 1; digit < probabilities.length; digit++)
                if (probabilities[digit] > probabilities[best]) best = digit;
            System.out.printf(Locale.ROOT, "%d %.5f%n", best, probabilities[best]);
        }
    }
}
