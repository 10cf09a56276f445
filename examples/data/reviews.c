// Prints the opinion of each review on the command line, and its score.
#include "reviews.h"

#include <stdio.h>
#include <string.h>

static char workspace[REVIEWS_WORKSPACE_BYTES];

int main(int count, char** words) {
  kerf_status status = reviews_init(workspace, sizeof workspace, NULL);
  for (int i = 1; status == KERF_OK && i < count; ++i) {
    const kerf_string review = {words[i], strlen(words[i])};
    float score;
    status = reviews_predict(workspace, 1, &review, &score);
    if (status == KERF_OK) printf("%s %.9g\n", reviews_class_name(score > 0.5F), score);
  }
  return status;
}
