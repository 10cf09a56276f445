// Firmware that names the word in each half second of sound. The file stands in for a microphone.
#include "keywords.h"

#include <stdio.h>

static char workspace[KEYWORDS_WORKSPACE_BYTES];
static float sound[KEYWORDS_PREDICT_IN_SOUND_ELEMENTS];

int main(void) {
  FILE* microphone = fopen("microphone.f32", "rb");
  if (microphone == NULL || keywords_init(workspace, sizeof workspace, NULL) != KERF_OK) return 1;
  while (fread(sound, sizeof sound, 1, microphone) == 1) {
    float odds[KEYWORDS_CLASS_COUNT];
    if (keywords_predict(workspace, 1, sound, odds) != KERF_OK) return 1;
    int best = 0;
    for (int i = 1; i < KEYWORDS_CLASS_COUNT; ++i) best = odds[i] > odds[best] ? i : best;
    printf("heard %s (%d%%)\n", keywords_class_name(best), (int)(100 * odds[best]));
  }
  return 0;
}
