package textfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// ReadCredential gives the token or URL in a file, without the space around it.
// People put the credential itself where its file's name belongs, so an error repeats no name that could be one.
func ReadCredential(path string) (string, error) {
	text, err := ReadFile(path)
	if cause, ok := errors.AsType[*fs.PathError](err); ok && !isSafeToShow(path) {
		return "", fmt.Errorf("%w (the name is not shown, as it may be the credential itself: give the name of a file that holds it)", cause.Err)
	}
	return strings.TrimSpace(string(text)), err
}

// isSafeToShow reports whether each part of the path either exists or is made of short lower-case words.
func isSafeToShow(path string) bool {
	words := regexp.MustCompile(`^\.?[a-z]{1,12}\d?([-_.][a-z]{1,12}\d?){0,4}$`)
	for path = filepath.Clean(path); ; path = filepath.Dir(path) {
		if _, err := os.Lstat(path); err == nil {
			return true
		}
		if !words.MatchString(filepath.Base(path)) {
			return false
		}
	}
}
