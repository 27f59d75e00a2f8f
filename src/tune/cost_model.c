/* A Bayesian linear model of the logarithm of cost, with an independent normal belief about each weight. An option's
 * features are the rule's estimate, which is trusted at first, and marks for the option itself and for each of its
 * traits. Most marks come twice, for this layer and for all, so that what one layer teaches the next can use. */
#include "tune/cost_model.h"

#include "base/map.h"
#include "base/rng.h"

#include <math.h>
#include <string.h>

enum { SLOTS = 1 << 15, MOST_FEATURES = 4 + 4 * MOST_TRAITS };
enum { EVERY_LAYER = -1 };
typedef enum Mark { MARK_ESTIMATE, MARK_CHANGE, MARK_OPTION, MARK_FIRST_TRAIT } Mark;

#define NOISE 0.02
#define LARGEST_RESIDUAL 0.7 /* a schedule that is very bad says little more than one that is bad */

/* As departures from the prior, so that zeroed memory is ignorance. */
typedef struct Weight {
    double shift, certainty;
} Weight;

struct CostModel {
    Weight weights[SLOTS]; /* by the hash of the feature */
};

typedef struct Feature {
    uint64_t hash;
    double value, prior_mean, prior_deviation;
} Feature;

typedef struct Features {
    Feature items[MOST_FEATURES];
    int count;
} Features;

CostModel *cost_model_create(Context *cx)
{
    return cx_alloc_data(cx, sizeof(CostModel));
}

static uint64_t hash_of(const Decision *decision, int layer, int mark, int64_t which)
{
    const char *name = layer == EVERY_LAYER ? decision->kind : decision->name;
    const int64_t parts[] = {layer, mark, which};
    return rng_bits(&(Rng){hash_bytes(hash_bytes(HASH_START, name, strlen(name)), parts, sizeof parts)});
}

static void add(Features *features, Feature feature)
{
    features->items[features->count++] = feature;
}

static Features features_of(const Decision *decision, int layer, int pick)
{
    Features features = {0};
    if (pick == 0)
        return features;
    add(&features, (Feature){hash_of(decision, EVERY_LAYER, MARK_CHANGE, 0), 1, 0.01, 0.02});
    add(&features, (Feature){hash_of(decision, layer, MARK_OPTION, pick), 1, 0, 0.04});
    if (!decision->options) {
        add(&features, (Feature){hash_of(decision, EVERY_LAYER, MARK_OPTION, pick), 1, 0.002 * pick, 0.04});
        return features;
    }
    const Option *option = &decision->options[pick], *usual = decision->options;
    if (option->estimate > 0 && usual->estimate > 0)
        add(&features, (Feature){hash_of(decision, EVERY_LAYER, MARK_ESTIMATE, 0),
                                 log(option->estimate / usual->estimate), 1, 0.3});
    for (int i = 0; i < MOST_TRAITS; i++)
        for (int side = 0; side < 2 && option->traits[i] != usual->traits[i]; side++) {
            int64_t trait = (side ? usual : option)->traits[i];
            add(&features, (Feature){hash_of(decision, layer, MARK_FIRST_TRAIT + i, trait), side ? -1 : 1, 0, 0.02});
            add(&features,
                (Feature){hash_of(decision, EVERY_LAYER, MARK_FIRST_TRAIT + i, trait), side ? -1 : 1, 0, 0.015});
        }
    return features;
}

static double mean_of(const CostModel *cost_model, const Feature *feature)
{
    return feature->prior_mean + cost_model->weights[feature->hash % SLOTS].shift;
}

static double variance_of(const CostModel *cost_model, const Feature *feature)
{
    return feature->prior_deviation * feature->prior_deviation *
           exp(-cost_model->weights[feature->hash % SLOTS].certainty);
}

/* The sum of three even draws is normal enough. */
static double standard_normal(uint64_t seed)
{
    enum { HALF = 1 << 20 };
    Rng rng = {seed};
    int64_t sum = 0;
    for (int i = 0; i < 3; i++)
        sum += rng_between(&rng, -HALF, HALF);
    return (double)sum / HALF;
}

double cost_model_predict(const CostModel *cost_model, int layer, const Decision *decision, int pick, Sample sample)
{
    Features features = features_of(decision, layer, pick);
    double sum = 0;
    vec_each (feature, features)
        sum += feature->value *
               (mean_of(cost_model, feature) + sample.temperature * sqrt(variance_of(cost_model, feature)) *
                                                   standard_normal(feature->hash ^ sample.seed));
    return sum;
}

typedef Vec(Feature) FeatureList;

static void gather(Context *cx, FeatureList *sum, int layer, DecisionList decisions, double sign)
{
    vec_each (decision, decisions) {
        Features features = features_of(decision, layer, decision->pick);
        vec_each (feature, features) {
            int at = 0;
            while (at < sum->count && sum->items[at].hash != feature->hash)
                at++;
            if (at == sum->count)
                vec_push(cx, sum, (Feature){feature->hash, 0, feature->prior_mean, feature->prior_deviation});
            if (at < sum->count)
                sum->items[at].value += sign * feature->value;
        }
    }
}

void cost_model_learn(Context *cx, CostModel *cost_model, int layer, DecisionList known, DecisionList tried,
                      double ratio)
{
    FeatureList change = {0};
    gather(cx, &change, layer, tried, 1);
    gather(cx, &change, layer, known, -1);
    double residual = log(ratio), spread = NOISE * NOISE;
    vec_each (feature, change) {
        residual -= feature->value * mean_of(cost_model, feature);
        spread += feature->value * feature->value * variance_of(cost_model, feature);
    }
    residual = fmax(-LARGEST_RESIDUAL, fmin(residual, LARGEST_RESIDUAL));
    vec_each (feature, change) {
        Weight *weight = &cost_model->weights[feature->hash % SLOTS];
        double gain = feature->value * variance_of(cost_model, feature) / spread;
        weight->shift += gain * residual;
        weight->certainty -= log1p(-gain * feature->value);
    }
}
