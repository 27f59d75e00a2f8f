void my_add(float *out, const float *p, const float *q, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = p[i] + q[i];
}
