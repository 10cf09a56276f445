// Says how likely a customer is to leave: churn AGE MONTHLY_FEE AUTOPAY TOWN. An unknown age is
// nan.
#include "churn.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char workspace[CHURN_WORKSPACE_BYTES];

int main(int count, char** words) {
  if (count != 5) return 2;
  const float numbers[] = {strtof(words[1], NULL), strtof(words[2], NULL), strtof(words[3], NULL)};
  const kerf_string town = {words[4], strlen(words[4])};
  float odds;
  kerf_status status = churn_init(workspace, sizeof workspace, NULL);
  if (status == KERF_OK) status = churn_predict(workspace, 1, numbers, &town, &odds);
  if (status == KERF_OK) printf("%.9g\n", odds);
  return status;
}
